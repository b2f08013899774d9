package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
)

// Store puts an encoded object straight into etcd, under a key such as
// "/registry/configmaps/default/a". Unlike a create, it keeps the object's UID.
func (p *Plane) Store(ctx context.Context, key string, object []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.put(ctx, key, object)
	return err
}

// Backup copies etcd's data, with the servers down meanwhile. restore goes back to that
// copy as an administrator should: with the revision raised past the lost ones and
// compacted, so that every watch has to list again.
func (p *Plane) Backup(ctx context.Context) (restore func(context.Context) error, err error) {
	data, backup := filepath.Join(p.dir, "etcd"), filepath.Join(p.dir, "etcd-backup")
	var failure error
	err = p.RestartAPIServer(ctx, func() {
		failure = errors.Join(p.servers.Etcd.Stop(), os.CopyFS(backup, os.DirFS(data)), p.servers.Etcd.Start())
	})
	restore = func(ctx context.Context) error {
		err := p.RestartAPIServer(ctx, func() { failure = p.swapData(ctx, data, backup) })
		return errors.Join(failure, err)
	}
	return restore, errors.Join(failure, err)
}

func (p *Plane) swapData(ctx context.Context, data, backup string) error {
	lost, err := p.put(ctx, "/bump", nil)
	if err := errors.Join(err, p.servers.Etcd.Stop(), os.RemoveAll(data), os.Rename(backup, data), os.Chmod(data, 0o700), p.servers.Etcd.Start()); err != nil {
		return err
	}
	var revision int64
	for revision <= lost+10 {
		if revision, err = p.put(ctx, "/bump", nil); err != nil {
			return err
		}
	}
	_, err = p.askEtcd(ctx, "compaction", map[string]int64{"revision": revision})
	return err
}

func (p *Plane) put(ctx context.Context, key string, value []byte) (revision int64, err error) {
	return p.askEtcd(ctx, "put", map[string][]byte{"key": []byte(key), "value": value})
}

func (p *Plane) askEtcd(ctx context.Context, method string, request any) (revision int64, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.servers.Etcd.URL.JoinPath("v3", "kv", method).String(), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("etcd answered %s to a %s", resp.Status, method)
	}
	var reply struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
	}
	err = json.NewDecoder(resp.Body).Decode(&reply)
	return reply.Header.Revision, err
}
