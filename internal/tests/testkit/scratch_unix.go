//go:build unix

package testkit

import "os"

// ScratchFile returns an empty file that is gone once nobody has it open.
func ScratchFile() (*os.File, error) {
	f, err := os.CreateTemp("", "wharf")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
