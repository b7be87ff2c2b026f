package monitor

import (
	"bytes"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
)

// web has the look that the broker's console and the plugin's page share.
//
//go:embed web
var web embed.FS

// AssetPattern is the route of ServeAsset.
const AssetPattern = "GET /assets/{name}"

// ServeAsset serves the style sheet, the script and the icon.
func ServeAsset(w http.ResponseWriter, r *http.Request) {
	http.ServeFileFS(w, r, web, "web/assets/"+r.PathValue("name"))
}

// A Page is what web/layout.html shows. Everything in it is text, never markup.
type Page struct {
	Title string
	// Program says which process serves the page.
	Program string
	Nav     []Link
	// User is the principal that has signed in, if any.
	User     string
	Problems []string
	// Content is for the page's own template.
	Content any
}

// A Link leads to another page. Current marks the one that is being shown.
type Link struct {
	Text    string
	URL     string
	Current bool
}

// A Template is the layout around one kind of page.
type Template struct{ parsed *template.Template }

// MustParse returns the Template of files that define "content". They may use the functions of format.go.
func MustParse(files fs.FS, names ...string) Template {
	layout := template.Must(template.New("layout.html").Funcs(templateFuncs).ParseFS(web, "web/*.html"))
	return Template{parsed: template.Must(layout.ParseFS(files, names...))}
}

// Write sends a page. It is made in full before anything is sent, so a mistake in a template cannot pass for a short page.
func (t Template) Write(w http.ResponseWriter, status int, page Page) {
	var body bytes.Buffer
	if err := t.parsed.Execute(&body, page); err != nil {
		http.Error(w, "cannot make the page: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // The client may have gone.
}
