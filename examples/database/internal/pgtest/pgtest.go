//go:build unix

// Package pgtest gives a test a PostgreSQL server of its own, on loopback.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Server asks every client for its password, and logs every statement.
type Server struct {
	t        testing.TB
	bin, dir string
	user     *syscall.Credential // nil unless the test runs as root
	address  string
	password string
	lifeline io.Closer
	ended    chan struct{}
}

// New starts a server that ends with the test. Without PostgreSQL's programs the
// test is skipped, or fails if $CI is set.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, bin: findPrograms(t), password: rand.Text()}
	var err error
	s.dir, err = os.MkdirTemp("", "pgtest-") // the parent of t.TempDir is closed to other users
	s.check(err)
	t.Cleanup(func() {
		s.Stop()
		s.check(os.RemoveAll(s.dir))
	})
	s.check(os.WriteFile(filepath.Join(s.dir, "password"), []byte(s.password), 0o600))
	if os.Geteuid() == 0 {
		s.dropRoot()
	}
	initdb := s.command(filepath.Join(s.bin, "initdb"), "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.address = free.Addr().String()
	s.check(free.Close())
	s.Start()
	// As on a managed service, the administrator is no superuser.
	s.Exec("CREATE ROLE admin LOGIN CREATEROLE CREATEDB PASSWORD '" + s.password + "'")
	return s
}

// The shell stops the server when its input closes, so also when a test panics.
const serve = `exec 3<&0 >>log 2>&1; (read -r _ <&3; kill -INT $$) & exec "$@"`

// Start starts a stopped server again, with its data and on its port.
func (s *Server) Start() {
	s.t.Helper()
	host, port, _ := net.SplitHostPort(s.address)
	cmd := s.command("/bin/sh", "-c", serve, "sh", filepath.Join(s.bin, "postgres"), "-D", "data", "-h", host, "-p", port,
		"--unix_socket_directories=", "--fsync=off", "--shared_buffers=16MB", "--log_statement=all")
	lifeline, err := cmd.StdinPipe()
	s.check(err)
	s.check(cmd.Start())
	ended := make(chan struct{})
	s.lifeline, s.ended = lifeline, ended
	go func() {
		defer close(ended)
		_ = cmd.Wait() // the log says more than the exit code
	}()
	for deadline := time.After(time.Minute); ; {
		conn, err := pgx.Connect(s.t.Context(), s.URL("postgres"))
		if err == nil {
			s.check(conn.Close(s.t.Context()))
			return
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-ended:
		case <-deadline:
		}
		s.t.Fatalf("PostgreSQL did not start: %v\n%s", err, s.Log())
	}
}

// Stop ends the server's sessions, and returns once it has gone.
func (s *Server) Stop() {
	if s.lifeline != nil {
		_ = s.lifeline.Close() // fails only if the server has already ended
		<-s.ended
	}
}

// URL connects as "postgres", the superuser, or as "admin", who may create roles and databases.
func (s *Server) URL(user string) string {
	return fmt.Sprintf("postgres://%s@%s/postgres?sslmode=disable", url.UserPassword(user, s.password), s.address)
}

// Password is that of both those users.
func (s *Server) Password() string { return s.password }

// Login connects as a client would. The connection ends with the test.
func (s *Server) Login(user, password, database string) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig(s.URL("postgres"))
	if err != nil {
		return nil, err
	}
	config.User, config.Password, config.Database = user, password, database
	conn, err := pgx.ConnectConfig(s.t.Context(), config)
	if err == nil {
		s.t.Cleanup(func() { _ = conn.Close(context.Background()) }) // the server may have ended it
	}
	return conn, err
}

// Exec runs statements as the superuser, each in a transaction of its own.
func (s *Server) Exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		s.Query(statement)
	}
}

// Query returns a column of text, as the superuser.
func (s *Server) Query(query string, args ...any) []string {
	s.t.Helper()
	conn, err := pgx.Connect(s.t.Context(), s.URL("postgres"))
	s.check(err)
	defer conn.Close(s.t.Context())
	rows, _ := conn.Query(s.t.Context(), query, args...) // the rows carry the error
	column, err := pgx.CollectRows(rows, pgx.RowTo[string])
	s.check(err)
	return column
}

// Contents lists what was added to the server, as "database NAME" and then "role NAME".
func (s *Server) Contents() []string {
	s.t.Helper()
	return s.Query(`SELECT 'database ' || datname FROM pg_database WHERE datname NOT IN ('postgres', 'template0', 'template1')
		UNION SELECT 'role ' || rolname FROM pg_roles WHERE rolname NOT IN ('postgres', 'admin') AND rolname !~ '^pg_' ORDER BY 1`)
}

// Log returns the server's log.
func (s *Server) Log() string {
	s.t.Helper()
	log, err := os.ReadFile(filepath.Join(s.dir, "log"))
	s.check(err)
	return string(log)
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{Credential: s.user}
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=GMT"}
	return cmd
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
