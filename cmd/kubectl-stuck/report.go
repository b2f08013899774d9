package main

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// report is the result of a run. doc.go describes its JSON.
type report struct {
	Items    []*node  `json:"items"`
	Unlisted []gap    `json:"unlisted,omitempty"`
	Release  *outcome `json:"release,omitempty"`
	Summary  string   `json:"summary,omitempty"`
}

// node is a line of the tree.
type node struct {
	Type      nodeType    `json:"type"`
	Text      string      `json:"text"`
	Object    *objectName `json:"object,omitempty"`
	Finalizer string      `json:"finalizer,omitempty"`
	Managers  []string    `json:"managers,omitempty"`
	Condition *condition  `json:"condition,omitempty"`
	More      int         `json:"more,omitempty"`
	Cause     cause       `json:"cause,omitempty"`
	Advice    []advice    `json:"advice,omitempty"`
	Children  []*node     `json:"children,omitempty"`

	object *object
}

type nodeType string

const (
	typeObject    nodeType = "object"
	typeFinalizer nodeType = "finalizer"
	typeCondition nodeType = "condition"
	typeAPI       nodeType = "api"
	typeNote      nodeType = "note"
	typeMore      nodeType = "more"
	// These are what a release gives up.
	typeExternal nodeType = "external"
	typeSet      nodeType = "set"
	typeHold     nodeType = "hold"
)

// cause says in one word, for scripts, why a branch of the tree ends.
type cause string

const (
	causeNoController   cause = "NoController"
	causeDeleteFailed   cause = "DeleteFailed"
	causeDeleting       cause = "Deleting"
	causePaused         cause = "Paused"
	causeBadLedger      cause = "BadLedger"
	causeFinalizer      cause = "Finalizer"
	causeHold           cause = "Hold"
	causeNotDeleted     cause = "NotDeleted"
	causeCycle          cause = "Cycle"
	causeGracePeriod    cause = "GracePeriod"
	causeKubernetes     cause = "Kubernetes"
	causeAPIUnavailable cause = "APIUnavailable"
	causeUnlisted       cause = "Unlisted"
)

type objectName struct {
	APIVersion        string       `json:"apiVersion"`
	Kind              string       `json:"kind"`
	Namespace         string       `json:"namespace,omitempty"`
	Name              string       `json:"name"`
	DeletionTimestamp *metav1.Time `json:"deletionTimestamp,omitempty"`
}

type advice struct {
	Text    string `json:"text"`
	Command string `json:"command,omitempty"`
}

// gap is a kind that could not be listed.
type gap struct {
	Resource  string `json:"resource"`
	Forbidden bool   `json:"forbidden"`
	// ListedIn is the one namespace in which it could.
	ListedIn string `json:"listedIn,omitempty"`
	Error    string `json:"error"`
}

// outcome counts the objects of a release.
type outcome struct {
	Finalizer string `json:"finalizer"`
	DryRun    bool   `json:"dryRun"`
	Selected  int    `json:"selected"`
	Released  int    `json:"released"`
	// Live counts those that have the finalizer and keep it, since they are not being deleted.
	Live int `json:"live"`
}

func nodeFor(o *object) *node {
	name := &objectName{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name, DeletionTimestamp: o.DeletionTimestamp}
	return &node{Type: typeObject, Text: o.ref().String(), Object: name, object: o}
}

// blame makes n a cause, and ends its line with why.
func (n *node) blame(c cause, why string) *node {
	n.Cause, n.Text = c, n.Text+": "+why
	return n
}

// advise adds a thing to do, with at most one command.
func (n *node) advise(text string, command ...string) *node {
	a := advice{Text: text}
	if len(command) > 0 {
		a.Command = command[0]
	}
	n.Advice = append(n.Advice, a)
	return n
}

// limited cuts a list to the limit, unless that is 0, and counts the rest.
func limited[T any](all []T, limit int) (shown []T, more int) {
	if limit == 0 || len(all) <= limit {
		return all, 0
	}
	return all[:limit], len(all) - limit
}

func withMore(nodes []*node, more int) []*node {
	if more == 0 {
		return nodes
	}
	return append(nodes, &node{Type: typeMore, More: more, Text: fmt.Sprintf("and %d more, which --limit=0 shows", more)})
}

func count(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", several)
}
