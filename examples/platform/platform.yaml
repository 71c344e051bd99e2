# An operator, an ingress controller, a database and two applications, in staging and then in production.
name: platform
vars: {image: "127.0.0.1:5000/busybox", tag: "1"}
stages: [{name: staging}, {name: prod}]
defaults:
  contexts: [staging, prod]
  stage: "${{ context }}"
  createNamespace: true
  prune: owned-only
  values: {image: "${{ vars.image }}:1"}
stacks:
  - {name: operator, chart: charts/operator, namespace: operator, labels: {tier: base}}
  - {name: ingress, chart: charts/ingress, namespace: ingress, labels: {tier: base}}
  - name: db
    chart: charts/db
    namespace: data
    labels: {tier: data}
    dependsOn: [operator]
    outputs: {host: {object: Service/data/db, path: spec.clusterIP}}
  - name: web
    chart: charts/app
    namespace: web
    labels: {tier: app}
    dependsOn: [db, ingress]
    values: &app
      - values/${{ context }}.yaml
      - {image: "${{ vars.image }}:${{ vars.tag }}", dbHost: "${{ outputs.db.host }}"}
  - {name: api, chart: charts/app, namespace: api, labels: {tier: app}, dependsOn: [db, ingress], values: *app}
