package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cri-shim/cri-shim/api/v1alpha1"
)

func TestOnlyAWorkloadsNewestWishCounts(t *testing.T) {
	var objects []object
	add := func(name, workload, keepOn, registryID string) {
		objects = append(objects, viewOf(&v1alpha1.Checkpoint{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: metav1.NewTime(time.Unix(int64(len(objects)), 0))},
			Spec:       v1alpha1.CheckpointSpec{KeepOn: keepOn},
			Status:     v1alpha1.CheckpointStatus{Workload: workload, RegistryID: registryID},
		}, "a"))
	}
	add("warm-cart-old", "deployment/cart", "all", "1")
	add("warm-cart-new", "deployment/cart", " pool = web ", "2")
	add("warm-search-old", "deployment/search", "all", "3")
	add("warm-search-new", "deployment/search", "", "4")
	add("named", "deployment/search", "pool in (web, db)", "5")
	add("elsewhere", "pod/a", "pool=db", "6")
	add("not-pushed", "pod/a", "all", "")

	var names [][]string
	for _, choices := range wantedOn(labels.Set{"pool": "web"}, objects) {
		var group []string
		for _, wanted := range choices {
			group = append(group, wanted.Name)
		}
		names = append(names, group)
	}
	require.Equal(t, [][]string{{"warm-cart-new", "warm-cart-old"}, {"named"}}, names)
}
