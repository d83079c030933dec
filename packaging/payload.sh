# The steps that the packages and the image share.
# shellcheck shell=bash

# build_for ARCH COMMAND DIR
build_for() {
	CGO_ENABLED=0 GOOS=linux GOARCH=$1 go build -buildvcs=false -ldflags "-s -X main.stamped=$VERSION" -o "$3/" "./cmd/$2"
}

# add_criu ARCH PREFIX
add_criu() {
	case ${CRIU:-debian} in
	debian) packaging/criu/bundle.sh "$1" "$2" ;;
	none) ;;
	*)
		echo "CRIU must be debian or none, not $CRIU" >&2
		return 2
		;;
	esac
}
