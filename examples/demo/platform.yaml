# The definitions that both versions of the shop stand on.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: discounts.shop.example.com
spec:
  group: shop.example.com
  scope: Namespaced
  names: {kind: Discount, plural: discounts}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                percent: {type: integer}
---
# kro turns this into the kind Website, and each Website into a Deployment and a Service.
apiVersion: kro.run/v1alpha1
kind: ResourceGraphDefinition
metadata:
  name: website
spec:
  schema:
    group: shop.example.com
    apiVersion: v1alpha1
    kind: Website
    spec:
      replicas: integer | default=1
  resources:
    - id: deployment
      template:
        apiVersion: apps/v1
        kind: Deployment
        metadata:
          name: ${schema.metadata.name}
        spec:
          replicas: ${schema.spec.replicas}
          selector:
            matchLabels:
              app: ${schema.metadata.name}
          template:
            metadata:
              labels:
                app: ${schema.metadata.name}
            spec:
              containers:
                - name: web
                  image: 127.0.0.1:5000/busybox:1
                  command: [httpd, -f, -p, "8080"]
    - id: service
      template:
        apiVersion: v1
        kind: Service
        metadata:
          name: ${schema.metadata.name}
        spec:
          selector:
            app: ${schema.metadata.name}
          ports:
            - port: 8080
