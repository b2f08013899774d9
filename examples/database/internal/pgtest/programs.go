//go:build unix

package pgtest

import (
	"bytes"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// findPrograms returns the folder of initdb and postgres: from $PATH, else the
// nearest .cache/postgres/bin, else Debian's newest.
func findPrograms(t testing.TB) string {
	t.Helper()
	folders := filepath.SplitList(os.Getenv("PATH"))
	if dir, err := os.Getwd(); err == nil {
		for below := ""; dir != below; below, dir = dir, filepath.Dir(dir) {
			folders = append(folders, filepath.Join(dir, ".cache", "postgres", "bin"))
		}
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // fails only on a bad pattern
	slices.Reverse(debian)
	for _, folder := range append(folders, debian...) {
		initdb, err := filepath.EvalSymlinks(filepath.Join(folder, "initdb"))
		if err != nil || !filepath.IsAbs(initdb) {
			continue
		}
		if _, err := exec.LookPath(filepath.Join(filepath.Dir(initdb), "postgres")); err == nil {
			return filepath.Dir(initdb)
		}
	}
	const advice = "initdb and postgres are not in PATH, .cache/postgres/bin or /usr/lib/postgresql: " +
		"install PostgreSQL 14 or later, or run `make test` at the repository's root"
	if os.Getenv("CI") != "" {
		t.Fatal(advice)
	}
	t.Skip(advice)
	return ""
}

// dropRoot makes the server run as "nobody", since it refuses to run as root.
func (s *Server) dropRoot() {
	s.t.Helper()
	nobody, err := user.Lookup("nobody")
	s.check(err)
	uid, err := strconv.Atoi(nobody.Uid)
	s.check(err)
	gid, err := strconv.Atoi(nobody.Gid)
	s.check(err)
	s.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	s.check(os.Chown(s.dir, uid, gid))
	s.check(os.Chown(filepath.Join(s.dir, "password"), uid, gid))
	if s.command(filepath.Join(s.bin, "postgres"), "--version").Run() != nil {
		s.useCopy()
	}
}

// useCopy is for programs that lie where the server's user may not go, such as under /root.
func (s *Server) useCopy() {
	s.t.Helper()
	prefix := filepath.Dir(s.bin)
	copied, err := os.MkdirTemp("/tmp", "") // short, to fit below
	s.check(err)
	s.t.Cleanup(func() {
		s.Stop()
		s.check(os.RemoveAll(copied))
	})
	s.check(os.Remove(copied))
	if exec.Command("cp", "-RPl", prefix, copied).Run() != nil { // hard links need one file system
		s.check(os.RemoveAll(copied))
		if output, err := exec.Command("cp", "-RP", prefix, copied).CombinedOutput(); err != nil {
			s.t.Fatalf("copy PostgreSQL to where the user nobody can run it: %v\n%s", err, output)
		}
	}
	s.bin = filepath.Join(copied, filepath.Base(s.bin))
	if len(copied) > len(prefix) {
		return
	}
	// Other builds find their files relative to themselves, but conda's have the
	// prefix written into them. Slashes keep its length.
	padded := copied + strings.Repeat("/", len(prefix)-len(copied))
	for _, name := range []string{"initdb", "postgres"} {
		path := filepath.Join(s.bin, name)
		program, err := os.ReadFile(path)
		s.check(err)
		s.check(os.Remove(path)) // it may be a hard link to the original
		// Under this lock no child inherits the open file, which would make it too busy to run.
		syscall.ForkLock.RLock()
		err = os.WriteFile(path, bytes.ReplaceAll(program, []byte(prefix), []byte(padded)), 0o755)
		syscall.ForkLock.RUnlock()
		s.check(err)
	}
}
