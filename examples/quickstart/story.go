package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// story plays the user.
type story struct {
	*stage
	outcomes <-chan string
	patience time.Duration
}

func (s story) play(ctx context.Context) error {
	note := &Note{}
	note.Namespace, note.Name, note.Spec.Text = s.namespace, "greeting", "hello"
	edit := func(text string) error {
		return s.client.Patch(ctx, note, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"text":%q}}`, text)))
	}
	away := s.dir + ".away"
	defer os.RemoveAll(away)

	for _, scene := range []struct {
		title, outcome string
		act            func() error
	}{
		{"Create a Note", "done", func() error { return s.client.Create(ctx, note) }},
		{"Edit it", "done", func() error { return edit("hello again") }},
		{"Take the folder away and edit it", "error", func() error { return errors.Join(os.Rename(s.dir, away), edit("still here")) }},
		{"Put the folder back; the kit retries", "done", func() error { return os.Rename(away, s.dir) }},
		{"Delete it", "done", func() error { return s.client.Delete(ctx, note) }},
	} {
		fmt.Printf("\n== %s\n", scene.title)
		if err := scene.act(); err != nil {
			return fmt.Errorf("%s: %w", scene.title, err)
		}
		if err := s.await(ctx, scene.outcome); err != nil {
			return fmt.Errorf("%s: %w", scene.title, err)
		}
		if err := s.show(ctx, client.ObjectKeyFromObject(note)); err != nil {
			return err
		}
	}
	return nil
}

func (s story) await(ctx context.Context, want string) error {
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for a pass that ends in %q: %w", want, ctx.Err())
		case outcome := <-s.outcomes:
			if outcome == want {
				return nil
			}
		}
	}
}

func (s story) show(ctx context.Context, key client.ObjectKey) error {
	var note Note
	if err := s.client.Get(ctx, key, &note); apierrors.IsNotFound(err) {
		files, err := os.ReadDir(s.dir)
		fmt.Printf("The Note is gone, and %d files are left.\n", len(files))
		return err
	} else if err != nil {
		return err
	}
	ready := meta.FindStatusCondition(note.Status.Conditions, "Ready")
	if ready == nil {
		return errors.New("the Note has no Ready condition")
	}
	file := "missing"
	if text, err := os.ReadFile(note.Status.Path); err == nil {
		file = fmt.Sprintf("%q", text)
	}
	fmt.Printf("finalizers=%v Ready=%s file=%s\n", note.Finalizers, ready.Status, file)
	return nil
}

// outcomeReader passes on the outcome of each pass, once its waterfall is printed.
type outcomeReader chan<- string

var outcomeInWaterfall = regexp.MustCompile(`(?:create_or_update|delete) (\w+) \(`)

func (o outcomeReader) Write(waterfall []byte) (int, error) {
	if match := outcomeInWaterfall.FindSubmatch(waterfall); match != nil {
		select {
		case o <- string(match[1]):
		default:
		}
	}
	return len(waterfall), nil
}
