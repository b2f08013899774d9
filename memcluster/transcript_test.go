package memcluster_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

var (
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`)
	timePattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
	// What a server allocates to a Service.
	addressPattern = regexp.MustCompile(`"10\.0\.\d+\.\d+"`)
	portPattern    = regexp.MustCompile(`([nN]odePort"):\d+`)
)

// record leaves out only what must differ: UIDs, times, version numbers, allocated numbers and the wording of errors.
func (a *api) record(got answer) {
	sorted, err := json.Marshal(decoded(string(got.data))) // so that both clusters show their UIDs in one order
	expect.NoError(a, err)
	text := uidPattern.ReplaceAllStringFunc(timePattern.ReplaceAllString(string(sorted), "TIME"), func(uid string) string {
		a.aliases[uid] = cmp.Or(a.aliases[uid], fmt.Sprint("uid-", len(a.aliases)))
		return a.aliases[uid]
	})
	text = portPattern.ReplaceAllString(addressPattern.ReplaceAllString(text, `"ADDRESS"`), `$1:"PORT"`)
	if gone(got) && !json.Valid(got.data) {
		text = `{"kind": "Status", "status": "Failure", "reason": "NotFound"}` // what client-go makes of a plain 404
	}
	// Warnings that advise against something in a built-in kind are not given in memory.
	data, err := json.Marshal(map[string]any{"code": got.code, "warned": got.warnings > 0 && got.code < 300 && a.only == nil && !a.blame, "body": a.comparable(decoded(text))})
	expect.NoError(a, err)
	a.transcript = append(a.transcript, exchange{fmt.Sprint(got.request, " => ", got.code), string(data)})
}

func (a *api) comparable(value any) any {
	obj, ok := value.(map[string]any)
	meta, _ := obj["metadata"].(map[string]any)
	switch items, isList := obj["items"].([]any); {
	case !ok:
		return nil
	case obj["kind"] == "Status" && obj["status"] == "Failure":
		if a.blame {
			return []any{obj["reason"], blamed(obj)}
		}
		return obj["reason"]
	case obj["kind"] == "Status":
		return obj
	case obj["object"] != nil:
		return []any{obj["type"], a.comparable(obj["object"])}
	case isList:
		for i := range items {
			items[i] = a.comparable(items[i])
		}
		obj["metadata"] = []any{meta["remainingItemCount"], cmp.Or(meta["continue"], "") != ""}
		return obj
	}
	if version, err := strconv.ParseUint(fmt.Sprint(meta["resourceVersion"]), 10, 64); err == nil {
		uid := fmt.Sprint(meta["uid"])
		meta["resourceVersion"] = []string{"older", "same", "newer"}[1+cmp.Compare(version, a.versions[uid])]
		a.versions[uid] = version
	}
	if entries, ok := meta["managedFields"].([]any); ok {
		// A server orders them by their times, to the second.
		slices.SortFunc(entries, byText)
	}
	if a.only == nil {
		return obj
	}
	chosen := map[string]any{}
	for _, path := range a.only {
		chosen[path] = lookup(obj, path)
	}
	return chosen
}

func byText(x, y any) int { return cmp.Compare(fmt.Sprint(x), fmt.Sprint(y)) }

// blamed returns the fields that a refusal names, each once.
func blamed(status map[string]any) []any {
	fields, _ := lookup(status, "details.causes.field").([]any)
	slices.SortFunc(fields, byText)
	return slices.Compact(fields)
}
