package ensure

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/manifest"
)

// sizeLimit bounds the bytes of all the files of one Load.
const sizeLimit = manifest.SizeLimit

var errTooLarge = fmt.Errorf("the files are larger than the limit of %d MiB: narrow the pattern", sizeLimit>>20)

// identity is what makes two manifests one object: the version does not count.
type identity struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

func identityOf(obj client.Object) identity {
	return identity{obj.GetObjectKind().GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(obj)}
}

func (id identity) String() string {
	if id.key.Namespace == "" {
		return id.kind.Kind + " " + id.key.Name
	}
	return id.kind.Kind + " " + id.key.String()
}

// Load reads the YAML or JSON files that match an [fs.Glob] pattern, and returns
// their objects as *unstructured.Unstructured in the order of file names and
// documents. Lists are flattened, and the fields that a server sets are dropped,
// so the output of kubectl get will do. Files may be UTF-8, or UTF-16 with a byte-order mark.
//
// It returns all the objects or none, since a [Set] prunes what it lacks. A broken
// document, a missing kind or name and two different objects of one name are errors
// with file and document. It is also an error if the pattern yields no object, if the
// files exceed 128 MiB together, or if their aliases expand to more than 32 MiB.
func Load(fsys fs.FS, pattern string) ([]client.Object, error) {
	files, err := match(fsys, pattern)
	if err != nil {
		return nil, fmt.Errorf("load %q: %w", pattern, err)
	}
	var objects []client.Object
	var reader manifest.Reader
	allowed := sizeLimit
	for _, file := range files {
		data, err := readAtMost(fsys, file, allowed)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		allowed -= len(data)
		found, err := reader.Distinct(file, data)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("load %q: the files hold no object, and an empty set would prune everything", pattern)
	}
	return objects, nil
}

// match returns the files of a pattern, having checked their size before any is read.
func match(fsys fs.FS, pattern string) ([]string, error) {
	if fsys == nil {
		return nil, errors.New("the file system is nil")
	}
	if strings.Contains(pattern, "**") {
		return nil, errors.New("** would match one level of folders and miss the others: call Load for each level, with *")
	}
	folders := &strictFolders{FS: fsys}
	names, err := fs.Glob(folders, pattern)
	if err = errors.Join(err, folders.err); err != nil {
		return nil, err
	}
	var files []string
	var size int64
	for _, name := range names {
		info, err := fs.Stat(fsys, name)
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			continue
		}
		if size += info.Size(); size > sizeLimit {
			return nil, fmt.Errorf("%s: %w", name, errTooLarge)
		}
		files = append(files, name)
	}
	if len(files) == 0 {
		return nil, errors.New(`the pattern matches no file: write it from the root of the file system, as in "defaults/*.yaml"`)
	}
	return files, nil
}

// strictFolders notes the folders that cannot be read, which fs.Glob takes for empty.
type strictFolders struct {
	fs.FS
	err error
}

func (s *strictFolders) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(s.FS, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) {
		// A * in the middle of a pattern matches files too.
		if info, statErr := fs.Stat(s.FS, name); statErr != nil || info.IsDir() {
			s.err = errors.Join(s.err, err)
		}
	}
	return entries, err
}

// readAtMost does not trust the size that a file reports.
func readAtMost(fsys fs.FS, name string, limit int) ([]byte, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, errTooLarge
	}
	return data, err
}
