#!/usr/bin/env bash
# Builds a .NET project that needs no package.
#
#   build-dotnet.sh SOURCE OUT
set -euo pipefail

sdk=$CRI_SHIM_TOOLS/dotnet/env
# The SDK writes beside the source, so it gets a copy. That copy is also the only package source.
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp -r "$1/." "$work"
# It would take the Makefile's VERSION for the project's.
DOTNET_CLI_HOME=$work/.home DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1 DOTNET_NOLOGO=1 \
	DOTNET_GENERATE_ASPNET_CERTIFICATE=0 LD_LIBRARY_PATH=$sdk/lib \
	env -u VERSION "$sdk/lib/dotnet/dotnet" publish "$work" --output "$2" --source "$work" -p:NuGetAudit=false --disable-build-servers --verbosity quiet
