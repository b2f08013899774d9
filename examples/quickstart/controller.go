package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ctrlkit/ctrlkit"
)

// noteFiles keeps a file for each Note.
type noteFiles struct{ dir string }

// path goes by the UID, so that a later Note of the same name gets a file of its own.
func (n noteFiles) path(note *Note) string { return filepath.Join(n.dir, string(note.UID)+".txt") }

// CreateOrUpdate runs only once the finalizer is on. The kit saves the status.
func (n noteFiles) CreateOrUpdate(_ context.Context, req *ctrlkit.Request[*Note]) (ctrlkit.Action, error) {
	note := req.Object
	if err := os.WriteFile(n.path(note), []byte(note.Spec.Text), 0o600); err != nil {
		return ctrlkit.Done(), err
	}
	note.Status.Path = n.path(note)
	return ctrlkit.Done(), nil
}

// Delete may run twice, or with no CreateOrUpdate before it, so absent counts as done.
func (n noteFiles) Delete(_ context.Context, req *ctrlkit.Request[*Note]) (ctrlkit.Action, error) {
	if err := os.Remove(n.path(req.Object)); !errors.Is(err, fs.ErrNotExist) {
		return ctrlkit.Done(), err
	}
	return ctrlkit.Done(), nil
}

var noteConfig = ctrlkit.Config[*Note]{Finalizer: "quickstart.ctrlkit.dev/file", Condition: "Ready"}
