apiVersion: v2
name: ingress
version: 1.0.0
description: Brings an IngressClass. Its pod is a stand-in for a controller.
