// Command server greets with a page from its image and a word from a ConfigMap, and reloads both when they change.
package main

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log"
	"net/http"
	"os"
	"sync/atomic"
	"text/template"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	configDir = "/etc/server"
	pagesDir  = "pages"
)

type server struct{ page atomic.Pointer[[]byte] }

func main() {
	log.Fatal(run())
}

func run() error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	var s server
	err = errors.Join(watcher.Add(configDir), watcher.Add(pagesDir), s.load())
	if err != nil {
		return err
	}
	go s.reloadOnChange(watcher)

	http.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("GET /{$}", s.greet)
	return (&http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}).ListenAndServe()
}

func (s *server) load() error {
	greeting, err := os.ReadFile(configDir + "/greeting")
	if err != nil {
		return err
	}
	layout, err := template.ParseFiles(pagesDir + "/index.txt")
	if err != nil {
		return err
	}
	var buffer bytes.Buffer
	if err := layout.Execute(&buffer, string(greeting)); err != nil {
		return err
	}
	page := buffer.Bytes()
	s.page.Store(&page)
	return nil
}

func (s *server) reloadOnChange(watcher *fsnotify.Watcher) {
	for {
		var err error
		select {
		case <-watcher.Events:
			err = s.load()
		case err = <-watcher.Errors:
		}
		if err != nil {
			log.Print("reload: ", err)
		}
	}
}

func (s *server) greet(w http.ResponseWriter, _ *http.Request) {
	page := *s.page.Load()
	signature := hmac.New(sha256.New, []byte(os.Getenv("SIGNING_KEY")))
	signature.Write(page)
	w.Header().Set("X-Signature", hex.EncodeToString(signature.Sum(nil)))
	_, _ = w.Write(page) // It fails only if the client has gone.
}
