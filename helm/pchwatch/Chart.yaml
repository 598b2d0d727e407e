apiVersion: v2
name: pchwatch
description: The hub that finds stale precompiled headers across a C++ build farm
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
