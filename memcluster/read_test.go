package memcluster_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
)

const names = "items.metadata.name"

func (a *api) fill(r resource) {
	for _, meta := range []string{`name: c, labels: {tier: web}`, `name: a, labels: {tier: db}`, `name: d`, `name: b, labels: {tier: web}`} {
		a.create(r, `{metadata: {%s}}`, meta).is(201)
	}
}

func TestListsAreSortedAndSelected(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		a.get(r, "").has(names, "[]")
		a.fill(r)
		a.get(r, "").has(names, "[a b c d]")
		a.get(r, "?labelSelector=tier%3Dweb").has(names, "[b c]")
		a.get(r, "?labelSelector="+url.QueryEscape("tier notin (web)")).has(names, "[a d]")
		a.get(r, "?fieldSelector=metadata.name!%3Da&labelSelector=tier").has(names, "[b c]")
		everywhere := resource{path: strings.Replace(r.path, "namespaces/NS/", "", 1)}
		a.get(everywhere, "?fieldSelector=metadata.namespace%3D"+a.namespace).has(names, "[a b c d]")
		a.get(r, "?fieldSelector=spec.value%3Dx").is(400).says("spec.value")
		a.get(r, "?labelSelector=%3D%3D").is(400)
		a.get(r, "?resourceVersionMatch=Exact").is(422)
		a.get(r, "?continue=nonsense").is(400)
	})
}

func TestKindsHaveTheirOwnSelectableFields(t *testing.T) {
	conform(t, func(a *api) {
		a.only = []string{"metadata.name"}
		a.create(gadgets, `{metadata: {name: red}, spec: {color: red}}`).is(201)
		a.create(gadgets, `{metadata: {name: none}}`).is(201)
		a.get(gadgets, "?fieldSelector=spec.color%3Dred").has(names, "[red]")
		a.get(gadgets, "?fieldSelector=spec.color%3D").has(names, "[none]")
		a.create(pods, `{metadata: {name: placed}, spec: {nodeName: node, containers: [{name: c, image: i}]}}`).is(201)
		a.create(pods, `{metadata: {name: waiting}, spec: {containers: [{name: c, image: i}]}}`).is(201)
		a.get(pods, "?fieldSelector=spec.nodeName%3Dnode,status.phase%3DPending,spec.hostNetwork%3Dfalse").has(names, "[placed]")
	})
}

func TestAllPagesOfAListShowOneMoment(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		a.fill(r)
		first := a.get(r, "?limit=2").has(names, "[a b]").has("metadata.remainingItemCount", "2")
		a.delete(r, "c").is(200)
		a.merge(r, "d", `{metadata: {labels: {late: change}}}`).is(200)
		a.create(r, `{metadata: {name: e}}`).is(201)
		a.get(r, "?limit=2&continue="+first.field("metadata.continue")).has(names, "[c d]").has("metadata.continue", "").has("metadata.resourceVersion", first.version())
		a.get(r, "?resourceVersionMatch=Exact&resourceVersion="+first.version()).has(names, "[a b c d]")
		a.get(r, "?limit=1&labelSelector=tier").has(names, "[a]").has("metadata.remainingItemCount", "")
	})
}

func TestAVersionFromTheFutureIsATimeout(t *testing.T) {
	conform(t, func(a *api) {
		a.get(configMaps, "?resourceVersion=99999999").is(504).has("details.causes.reason", "[ResourceVersionTooLarge]")
	})
}

func TestDeleteCollectionTakesWhatIsSelected(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		a.fill(r)
		a.merge(r, "b", ours).is(200)
		a.delete(r, "?labelSelector=tier%3Dweb").is(200).has(names, "[b c]")
		a.get(r, "").has(names, "[a b d]").has("items.metadata.deletionGracePeriodSeconds", "[<nil> 0 <nil>]")
		a.delete(resource{path: strings.Replace(r.path, "namespaces/NS/", "", 1)}, "?labelSelector=matches-nothing").is(map[resource]int{widgets: 404, configMaps: 405}[r])
	})
}

func TestAWatchResumesFromAVersionOrStartsWithTheState(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		from := a.create(r, `{metadata: {name: a}}`).is(201).version()
		a.create(r, `{metadata: {name: b}}`).is(201)
		a.merge(r, "a", `{metadata: {labels: {a: b}}}`).is(200)
		a.delete(r, "b").is(200)
		resumed, fresh := a.watch(r, "resourceVersion=%s", from), a.watch(r, "")
		resumed.next("ADDED", "b")
		resumed.next("MODIFIED", "a")
		resumed.next("DELETED", "b")
		fresh.next("ADDED", "a")
		a.create(r, `{metadata: {name: c}}`).is(201)
		resumed.next("ADDED", "c")
		fresh.next("ADDED", "c")
	})
}

func TestObjectsEnterAndLeaveTheSelectorOfAWatch(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		w := a.watch(r, "labelSelector=in&resourceVersion=%s", a.create(r, `{metadata: {name: x}}`).is(201).version())
		a.merge(r, "x", `{metadata: {labels: {in: one}}}`).is(200)
		a.merge(r, "x", `{metadata: {labels: {in: two}}}`).is(200)
		left := a.merge(r, "x", `{metadata: {labels: null}}`).is(200)
		w.next("ADDED", "x")
		w.next("MODIFIED", "x")
		w.next("DELETED", "x").has("object.metadata.labels.in", "two").has("object.metadata.resourceVersion", left.version())
	})
}

func TestAWatchFromBeforeTheHistoryExpires(t *testing.T) {
	conform(t, func(a *api) {
		a.get(widgets, "").is(200)
		w := a.watch(widgets, "resourceVersion=1")
		w.next("ERROR", "").has("object.code", "410").has("object.reason", "Expired")
		w.ends()
	})
}

func TestAWatchEndsAtItsTimeoutAfterABookmark(t *testing.T) {
	conform(t, func(a *api) {
		from := a.create(leases, `{metadata: {name: x}}`).is(201).version()
		// A real server may be too busy to send the bookmark in time.
		for try := range 20 {
			w := a.watch(leases, "allowWatchBookmarks=true&timeoutSeconds=4&labelSelector=none&resourceVersion=%s", from)
			a.unrecorded("PATCH", leases.at("x"), mergePatch, fmt.Sprintf(`{"spec":{"leaseTransitions":%d}}`, try)).is(200)
			var data json.RawMessage
			if w.events.Decode(&data) == nil {
				bookmark := answer{api: a, data: data}.has("type", "BOOKMARK").has("object.kind", "Lease")
				if bookmark.field("object.metadata.resourceVersion") == from {
					a.Error("the bookmark did not advance")
				}
				w.ends()
				return
			}
		}
		a.Error("no bookmark came")
	})
}

func TestAStreamingListEndsWithABookmark(t *testing.T) {
	conform(t, func(a *api) {
		x := a.create(plainWidgets, `{metadata: {name: x}}`).is(201)
		a.get(plainWidgets, "?watch=true&sendInitialEvents=true").is(422)
		w := a.watch(plainWidgets, "sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan&resourceVersion=%s", x.version())
		w.any().has("type", "ADDED").has("object.metadata.name", "x")
		w.next("BOOKMARK", "").has("object.metadata.annotations", "map[k8s.io/initial-events-end:true]")
	})
}

func TestMetadataOnlyRequestsGetMetadataOnly(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		const partial = "PartialObjectMetadata"
		x := a.create(r, `{metadata: {name: x}}`).is(201)
		a.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
		a.get(r, "").has("kind", partial+"List").has("items.kind", "["+partial+"]")
		a.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
		w := a.watch(r, "resourceVersion=%s", x.version())
		a.get(r, "x").has("kind", partial)
		a.merge(r, "x", ours).has("kind", partial).has(finalizers, "[a.dev/ours]")
		w.next("MODIFIED", "x").has("object.kind", partial)
		a.delete(r, "x").has("kind", partial)
	})
}

func TestAWatchCanBeAskedForByItsOldPath(t *testing.T) {
	conform(t, func(a *api) {
		open := func(path string) stream {
			resp := a.send(a.Context(), "GET", "/api/v1/watch/namespaces/NS/"+path, "", "")
			a.Cleanup(func() { resp.Body.Close() })
			return stream{a, "WATCH " + path, json.NewDecoder(resp.Body)}
		}
		all, one := open("configmaps?resourceVersion=0"), open("configmaps/b?resourceVersion=0")
		a.create(configMaps, `{metadata: {name: a}}`).is(201)
		all.next("ADDED", "a")
		a.create(configMaps, `{metadata: {name: b}}`).is(201)
		one.next("ADDED", "b")
	})
}
