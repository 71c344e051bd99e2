# A week later: more replicas, a smaller discount, and no banner.
apiVersion: shop.example.com/v1alpha1
kind: Website
metadata: {name: storefront, namespace: shop}
spec:
  replicas: 3
---
apiVersion: shop.example.com/v1
kind: Discount
metadata: {name: welcome, namespace: shop}
spec:
  percent: 10
