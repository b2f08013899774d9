package kittest_test

import (
	"testing"

	"github.com/ctrlkit/ctrlkit/kittest"
)

// This is the first trial of docs/guides/test.md, on a project's folders as kubebuilder lays them out.

const configDir = "testdata/config"

func TestExplore(t *testing.T) {
	const sample = configDir + "/samples/widget.yaml"
	opts := kittest.Options{Scheme: scheme, CRDs: kittest.LoadCRDs(t, configDir+"/crd/bases"), Workloads: true}
	kittest.Explore(t, opts, func() kittest.Trial {
		return kittest.Trial{
			Operator: kittest.Manager(scheme, setUp),
			Steps: []kittest.Step{
				kittest.Apply(sample),
				kittest.Patch(`{apiVersion: test.ctrlkit.dev/v1, kind: Widget, metadata: {name: sample}, spec: {value: large}}`),
				kittest.Delete(sample),
			},
		}
	})
}
