#!/bin/sh
ruff check . && ruff format --check .
