package format

import "fmt"

// Mebibytes spells a size for a message.
func Mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
