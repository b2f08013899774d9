package inspect

import (
	_ "embed" // for the page
	"encoding/json"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

//go:embed page.html
var pageSource string

// Every link is a bare query, so the page works under any path.
var page = template.Must(template.New("").Funcs(template.FuncMap{
	"objectLink": func(id identity) string {
		return "?" + url.Values{"controller": {id.Controller}, "uid": {id.UID}}.Encode()
	},
	"filtered": func(filter url.Values, key string, value any) string {
		changed := maps.Clone(filter)
		changed.Del("offset")
		changed.Set(key, fmt.Sprint(value))
		return "?" + changed.Encode()
	},
	"linkTo":   linkTo,
	"add":      func(a, b int) int { return a + b },
	"short":    shortDuration,
	"age":      age,
	"previous": func(offset int) int { return max(offset-pageSize, 0) },
	"clock":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"isDue":    func(t time.Time) bool { return time.Until(t) > 0 },
	"percent": func(part, whole time.Duration) float64 {
		return float64(int(1000*min(max(part.Seconds()/max(whole, 1).Seconds(), 0), 1))) / 10
	},
}).Parse(pageSource))

func age(t time.Time) string { return shortDuration(time.Since(t).Abs().Truncate(time.Second)) }

func shortDuration(d time.Duration) string {
	switch {
	case d == 0:
		return "0 s"
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < 2*time.Minute:
		return fmt.Sprintf("%.3g s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}

// ServeHTTP shows all objects; with the parameters controller and uid, one object's story;
// and with trace, one pass. Given also controller, uid and its start in Unix nanoseconds, a
// pass that was folded leads to its newest repeat. The list takes q, kind, namespace, state
// and offset. With format=json, each comes as JSON.
func (in *Inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
		return
	}
	switch query := r.URL.Query(); {
	case query.Has("trace"):
		view, found := in.pass(readPassLink(query))
		serve(w, query, "pass", view, found)
	case query.Has("uid"):
		view, found := in.object(storyKey{query.Get("controller"), query.Get("uid")})
		serve(w, query, "object", view, found)
	default:
		offset, _ := strconv.ParseUint(query.Get("offset"), 10, 30) // what is no number is the first page
		serve(w, query, "list", in.list(query, int(offset)), true)
	}
}

func serve[View listView | objectView | passView](w http.ResponseWriter, query url.Values, name string, view View, found bool) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	// A write fails only if the client has gone.
	switch asJSON := query.Get("format") == "json"; {
	case asJSON && found:
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(view)
	case asJSON:
		http.Error(w, "it is not in the history, or no longer", http.StatusNotFound)
	case found:
		header.Set("Content-Type", "text/html; charset=utf-8")
		_ = page.ExecuteTemplate(w, name, view)
	default:
		header.Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(http.StatusNotFound)
		_ = page.ExecuteTemplate(w, "missing", query.Get("trace"))
	}
}
