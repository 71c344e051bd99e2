apiVersion: v2
name: db
version: 1.0.0
description: Like many charts, it leaves its custom resource out unless the operator's kind is served.
