// Command image makes the agent's image for several architectures, without a container engine.
//
//	image -output DIR -version VERSION [-push REPOSITORY] STAGE ARCH...
//
// Each directory in STAGE/ARCH becomes a layer, in the order of their names. DIR becomes an OCI
// image layout whose one entry is the index of the images. The same files give the same digest.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
)

type options struct {
	output  string
	version string
	// repository is empty unless the image is to be pushed.
	repository string
	stage      string
	arches     []string
}

func main() {
	o, err := parseFlags()
	if err == nil {
		err = run(o, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func parseFlags() (options, error) {
	var o options
	flag.StringVar(&o.output, "output", "", "the `directory` to replace with the layout")
	flag.StringVar(&o.version, "version", "", "cri-shim's version, from which the tag is made")
	flag.StringVar(&o.repository, "push", "", "push to this `repository`; with http:// before it, without TLS")
	flag.Parse()
	if o.output == "" || o.version == "" || flag.NArg() < 2 {
		return o, errors.New("usage: image -output DIR -version VERSION [-push REPOSITORY] STAGE ARCH [ARCH...]")
	}
	o.stage = flag.Arg(0)
	o.arches = flag.Args()[1:]
	return o, nil
}

func run(o options, out io.Writer) error {
	index, err := newIndex(o, readLayers(o.output))
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	tag := tagOf(o.version)
	if err := writeLayout(o.output, index, tag); err != nil {
		return fmt.Errorf("write %s: %w", o.output, err)
	}
	fmt.Fprintf(out, "wrote %s to %s\n", digest, o.output)
	if o.repository == "" {
		return nil
	}
	pushed, err := push(index, o.repository, tag)
	if err != nil {
		return fmt.Errorf("push to %q: %w", o.repository, err)
	}
	// With the digest, a node never runs an older build that had the same tag.
	fmt.Fprintf(out, "pushed it; give helm install this:\n--set image=%s@%s\n", pushed, digest)
	return nil
}
