#!/bin/sh
mypy
