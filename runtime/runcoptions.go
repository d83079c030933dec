package runtime

// RuncOptions are what a Runc is made of, for a record from which another process makes it again.
type RuncOptions struct {
	Binary        string
	Root          string
	SystemdCgroup bool
}

// RuncWith returns the Runc that has the given options.
func RuncWith(options RuncOptions) Runc {
	return Runc{binary: options.Binary, root: options.Root, systemdCgroup: options.SystemdCgroup}
}

// Options returns what RuncWith needs.
func (r Runc) Options() RuncOptions {
	return RuncOptions{Binary: r.binary, Root: r.root, SystemdCgroup: r.systemdCgroup}
}
