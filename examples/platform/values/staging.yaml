domain: staging.example.com
replicas: 1
