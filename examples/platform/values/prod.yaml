domain: example.com
replicas: 2
