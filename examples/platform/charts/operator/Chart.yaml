apiVersion: v2
name: operator
version: 1.0.0
description: Brings the kind Database. Its pod is a stand-in for a controller.
