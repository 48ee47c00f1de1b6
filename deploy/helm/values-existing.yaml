# Checks an index that an application writes, with no secret in the values and a Redis of your own. Create these first:
#
#   kubectl create secret generic updater-secrets --from-env-file=secrets.env   # ES_API_KEY, DATABASE_URL, REDIS_URL
#   kubectl create configmap customers-dataset --from-file=customers/           # query.sql; dataset.json, "format": "none"
image:
  repository: registry.example/gkm-updater

settings:
  ES_HOST: https://elasticsearch.example:9200
existingSecret: updater-secrets

datasets:
  customers:
    existingConfigMap: customers-dataset

updaters:
  customers:
    dataset: customers
    alias: crm-customers

redis:
  enabled: false
