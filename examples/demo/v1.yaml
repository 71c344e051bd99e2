# The shop on its opening day.
apiVersion: shop.example.com/v1alpha1
kind: Website
metadata: {name: storefront, namespace: shop}
spec:
  replicas: 1
---
apiVersion: shop.example.com/v1
kind: Discount
metadata: {name: welcome, namespace: shop}
spec:
  percent: 20
---
apiVersion: v1
kind: ConfigMap
metadata: {name: opening-banner, namespace: shop}
data:
  text: We are open!
