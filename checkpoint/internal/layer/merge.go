package layer

// Merge has the exceptions to unpacking an archive over a volume. The zero value has none.
type Merge struct {
	// Skipped are not unpacked, so that the volume keeps what it has there, or stays without.
	Skipped Listing `json:"skipped,omitempty"`
	// Deleted are removed from the volume, unless they are bound. The archive does not have them.
	Deleted Listing `json:"deleted,omitempty"`
}
