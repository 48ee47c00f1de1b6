# For Rancher 1.6 only.
# Rancher replaces a container that fails its check. /ping stays up while Elasticsearch is down, which no restart mends.
version: "2"

services:
  geokrety-production: &updater
    scale: 1
    health_check:
      port: 8081
      request_line: GET /ping HTTP/1.0
      initializing_timeout: 60000
      interval: 10000
      response_timeout: 5000
      healthy_threshold: 1
      unhealthy_threshold: 6
  geokrety-staging: *updater
  profiles: *updater
  pharmacies: *updater
  sexual-health-services: *updater
  redis:
    scale: 1
