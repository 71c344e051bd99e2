apiVersion: v2
name: app
version: 1.0.0
description: A web server that is told the database's address.
