# Production, staging and three JSON loaders against one Elasticsearch. Replace each address and password.
image:
  repository: registry.example/gkm-updater

settings:
  ES_HOST: https://elasticsearch.example:9200
  UPDATE_SCHEDULE: "0 7 * * *"
  # A suffixed variable wins for the updater that has that envSuffix.
  UPDATE_SCHEDULE_STAGING: "0 * * * *"
  CHANGE_THRESHOLD_SEXUAL_HEALTH_SERVICES: 0.95
secrets:
  ES_USERNAME: updater
  ES_PASSWORD: replace-this

updaters:
  geokrety-production:
    dataset: geokrety
    envSuffix: PRODUCTION
    redisDatabase: 0
    settings:
      GKM_EXPORT_BASIC: https://mirror.example/geokrety.xml
    secrets:
      DATABASE_URL: postgresql://gkm_updater:replace-this@database.example/geokrety

  geokrety-staging:
    dataset: geokrety
    alias: geokrety-staging
    environment: staging
    envSuffix: STAGING
    redisDatabase: 1
    settings:
      GKM_EXPORT_BASIC: https://mirror.staging.example/geokrety.xml
    secrets:
      DATABASE_URL: postgresql://gkm_updater:replace-this@database.staging.example/geokrety

  profiles:
    dataset: profiles
    envSuffix: PROFILES
    redisDatabase: 2
    settings:
      JSON_FILE_URL: https://data.example/profiles.json

  pharmacies:
    dataset: pharmacies
    envSuffix: PHARMACIES
    redisDatabase: 3
    settings:
      JSON_FILE_URL: https://data.example/pharmacies.json

  sexual-health-services:
    dataset: sexual-health-services
    envSuffix: SEXUAL_HEALTH_SERVICES
    redisDatabase: 4
    settings:
      JSON_FILE_URL: https://data.example/sexual-health-services.json
