# Just enough of a ResourceGraphDefinition for the stand-in. As in kro's own, the resources are one
# atomic list, while the fields of the schema merge.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcegraphdefinitions.kro.run
spec:
  group: kro.run
  scope: Cluster
  names: {kind: ResourceGraphDefinition, plural: resourcegraphdefinitions, shortNames: [rgd]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [schema]
              properties:
                schema:
                  type: object
                  required: [apiVersion, kind]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    group: {type: string, default: kro.run}
                resources:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                state: {type: string}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
