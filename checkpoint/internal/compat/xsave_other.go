//go:build !amd64

package compat

func xsaveBytes() int { return 0 }
