package memcluster_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestAVariedClusterGivesOtherUIDsNamesAndVersions(t *testing.T) {
	create := func(variation uint64) *corev1.ConfigMap {
		cluster, err := memcluster.New(memcluster.Options{})
		expect.NoError(t, err)
		defer cluster.Close()
		cluster.Config().Transport.(interface{ Vary(uint64) }).Vary(variation)
		c, err := client.New(cluster.Config(), client.Options{})
		expect.NoError(t, err)
		made := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "a-"}}
		expect.NoError(t, c.Create(t.Context(), made))
		return made
	}
	if a, b := create(0), create(1); a.UID == b.UID || a.Name == b.Name || a.ResourceVersion == b.ResourceVersion {
		t.Errorf("both have something of %s, %s and version %s", a.Name, a.UID, a.ResourceVersion)
	}
}
