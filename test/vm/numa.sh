#!/usr/bin/env bash
# Runs the placement tests on guests with several NUMA nodes.
set -euo pipefail

# run LIST NODES MEGABYTES-PER-NODE CORES THREADS
run() {
	local nodes=$2 machine=(-smp "sockets=$2,cores=$4,threads=$5" -m "$(($2 * $3))M") distances=() a b
	for ((a = 0; a < nodes; a++)); do
		machine+=(-object "memory-backend-ram,id=m$a,size=$3M" -numa "node,nodeid=$a,memdev=m$a" -numa "cpu,node-id=$a,socket-id=$a")
		for ((b = a + 1; b < nodes; b++)); do
			distances+=(-numa "dist,src=$a,dst=$b,val=$((a / 3 == b / 3 ? 12 : 30))")
		done
	done
	"$(dirname "$0")/boot.sh" "/payload/bin/e2e.test -test.v -test.run \"\$(/payload/lists/pattern.sh $1)\"" "${machine[@]}" "${distances[@]}"
}

run numa-2 2 1024 2 2
run numa-12 12 256 1 1
