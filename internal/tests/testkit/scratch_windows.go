package testkit

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// ScratchFile returns an empty file that is gone once nobody has it open.
func ScratchFile() (*os.File, error) {
	return os.OpenFile(filepath.Join(os.TempDir(), "wharf"+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
