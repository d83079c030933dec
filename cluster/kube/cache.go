package kube

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

type lister[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type object interface {
	runtime.Object
	metav1.Object
}

// Selectors narrow a watch at the API server.
type Selectors struct{ Labels, Fields string }

// Cache follows objects, and keeps only what its user needs of each.
type Cache[Kept any] struct {
	store    cache.Store
	informer cache.Controller
}

type entry[Kept any] struct {
	metav1.ObjectMeta
	kept Kept
}

// Watch fills a cache until ctx ends. It calls changed with the name of each object of which what is kept has changed.
func Watch[Object object, List runtime.Object, Kept any](ctx context.Context, source lister[List], selectors Selectors, keep func(Object) Kept, changed func(cache.ObjectName)) *Cache[Kept] {
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector = selectors.Labels
		options.FieldSelector = selectors.Fields
		return options
	}
	report := func(item any) {
		name, _ := cache.DeletionHandlingObjectToName(item) // Every entry has one.
		changed(name)
	}
	var example Object
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: example,
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return source.List(ctx, narrow(options))
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return source.Watch(ctx, narrow(options))
			},
		},
		Transform: func(item any) (any, error) {
			o, isWhole := item.(Object)
			if !isWhole {
				return item, nil // It has been here before.
			}
			key := metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), ResourceVersion: o.GetResourceVersion()}
			return &entry[Kept]{ObjectMeta: key, kept: keep(o)}, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    report,
			DeleteFunc: report,
			UpdateFunc: func(before, after any) {
				if !reflect.DeepEqual(before.(*entry[Kept]).kept, after.(*entry[Kept]).kept) {
					report(after)
				}
			},
		},
	})
	go informer.RunWithContext(ctx)
	return &Cache[Kept]{store: store, informer: informer}
}

// IsFilled reports whether the first list has arrived. Until then, what is missing may exist.
func (c *Cache[Kept]) IsFilled() bool { return c.informer.HasSynced() }

// AwaitFilled returns false if ctx ends first.
func (c *Cache[Kept]) AwaitFilled(ctx context.Context) bool {
	return cache.WaitForCacheSync(ctx.Done(), c.IsFilled)
}

// Get returns the zero value if there is no such object. The value must not be changed.
func (c *Cache[Kept]) Get(name cache.ObjectName) (kept Kept) {
	if item, exists, _ := c.store.GetByKey(name.String()); exists { // This store never fails.
		kept = item.(*entry[Kept]).kept
	}
	return kept
}

// List is in no order. The values must not be changed.
func (c *Cache[Kept]) List() []Kept {
	items := c.store.List()
	all := make([]Kept, 0, len(items))
	for _, item := range items {
		all = append(all, item.(*entry[Kept]).kept)
	}
	return all
}
