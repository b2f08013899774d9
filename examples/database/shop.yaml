apiVersion: platform.example.com/v1alpha1
kind: Database
metadata:
  name: shop
spec:
  name: shop
  migration:
    image: postgres:18
    args: [psql, -c, "CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY)"]
  app:
    image: registry.example.com/shop:v1
    port: 8080
    replicas: 2
