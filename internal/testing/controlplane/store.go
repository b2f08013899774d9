package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

// Store puts an encoded object straight into etcd, under a key such as
// "/registry/configmaps/default/a". Unlike a create, it keeps the object's UID.
func (p *Plane) Store(ctx context.Context, key string, object []byte) error {
	p.mu.Lock()
	url := p.servers.Etcd.URL.JoinPath("v3", "kv", "put").String()
	p.mu.Unlock()
	body, err := json.Marshal(map[string][]byte{"key": []byte(key), "value": object})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answered %s for %s", resp.Status, key)
	}
	return nil
}
