#!/bin/sh
# Imports point down the layout; the layers are listed in pyproject.toml.
lint-imports --no-cache
