package ensure_test

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io/fs"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf16"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

//go:embed testdata/clean.yaml
var clean string

const (
	configMapJSON = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"greeting","namespace":"demo","labels":{"tier":"1"}},` +
		`"data":{"text":"Gr\u00fc\u00dfe \ud83d\ude42","since":"2024-01-02","nested.yaml":"a: 1\n---\nb: 2\n"}}`
	serviceJSON = `{"apiVersion":"v1","kind":"Service","metadata":{"name":"web","namespace":"demo"},` +
		`"spec":{"publishNotReadyAddresses":true,"ports":[{"port":80}]}}`
	listJSON = `{"apiVersion":"v1","kind":"List","metadata":{"resourceVersion":""},"items":[` + configMapJSON + "," + serviceJSON + "]}"
	// header is four lines.
	header = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"
)

func loadText(text string) ([]client.Object, error) {
	return ensure.Load(fstest.MapFS{"m.yaml": {Data: []byte(text)}}, "*.yaml")
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// savedForms are ways to save the objects of the clean file.
func savedForms() map[string]string {
	first, second, _ := strings.Cut(clean, "\n---\n")
	first += "\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	item := func(document string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  ") + "\n"
	}
	var indented bytes.Buffer
	_ = json.Indent(&indented, []byte(listJSON), "", "\t")
	exported := strings.ReplaceAll(clean, "metadata:\n", `metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"kind":"Old"}
  creationTimestamp: "2025-01-01T00:00:00Z"
  generation: 4
  managedFields:
  - manager: kubectl
  ownerReferences:
  - uid: elsewhere
  resourceVersion: "71"
  uid: 0a1b
`) + "  clusterIP: 10.0.0.9\n  clusterIPs:\n  - 10.0.0.9\nstatus:\n  loadBalancer: {}\n"
	return map[string]string{
		"clean":                  clean,
		"Helm":                   "---\n# Source: a.yaml\n\n---\n# Source: b.yaml\n" + first + "---\n---\n\t\n---\nnull\n---\n" + second + "  \n---\n# end",
		"comment after a marker": "--- # one\n" + first + "---\t# two\n" + second,
		"comment with no space":  "---# Source: a.yaml\n" + first + "---# Source: b.yaml\n" + second,
		"end markers":            "---\n" + first + "...\n---\n" + second + "...\n",
		"directives":             "%YAML 1.1\n---\n" + first + "...\n%YAML 1.2\n---\n" + second,
		"no last line end":       strings.TrimSpace(clean),
		"indented":               first + "---\n  " + strings.ReplaceAll(second, "\n", "\n  "),
		"YAML 1.1 scalars":       strings.NewReplacer("true", "yes", "80", "0120").Replace(clean),
		"anchors":                strings.Replace(clean, "  name: web\n  namespace: demo", "  <<: [&n {namespace: demo, name: other}, *n]\n  name: web", 1),
		"repeated label":         strings.Replace(clean, `    tier: "1"`, "    tier: \"1\"\n    tier: '1'", 1),
		"empty metadata":         strings.Replace(clean, "  name: web\n", "  name: web\n  labels:\n  annotations: {}\n  creationTimestamp: null\n", 1),
		"flow style":             first + "---\n{apiVersion: v1, kind: Service, metadata: {name: web, namespace: demo},\n spec: {publishNotReadyAddresses: true, ports: [{port: 80.0},]}}",
		"JSON lines":             configMapJSON + "\n" + serviceJSON + "\n",
		"JSON among YAML":        "# Source: a.json\n" + configMapJSON + "\n# end\n---\n" + second,
		"JSON array":             "[" + configMapJSON + "," + serviceJSON + "]",
		"JSON List":              indented.String(),
		"YAML List":              "apiVersion: v1\nitems:\n" + item(first) + item(second) + "kind: List\n",
		"typed list":             first + "---\napiVersion: v1\nkind: ServiceList\nitems:\n" + item(strings.SplitN(second, "\n", 3)[2]),
		"empty List":             "kind: List\nitems: []\n---\n" + clean,
		"byte-order mark":        "\ufeff" + clean,
		"joined files":           "\ufeff" + first + "\ufeff---\n\ufeff" + second + "\x1a",
		"JSON with a mark":       "\ufeff" + listJSON,
		"CRLF":                   crlf,
		"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
		"PowerShell":             inUTF16("\ufeff"+crlf, binary.LittleEndian),
		"PowerShell JSON":        inUTF16("\ufeff"+indented.String()+"\r\n", binary.LittleEndian),
		"UTF-16 big-endian":      inUTF16("\ufeff"+clean, binary.BigEndian),
		"repeated object":        clean + "---\n" + second,
		"kubectl get":            exported,
	}
}

func TestEveryWayOfSavingLoadsTheSameObjects(t *testing.T) {
	var want []client.Object
	for _, text := range []string{configMapJSON, serviceJSON} {
		u := &unstructured.Unstructured{}
		if err := u.UnmarshalJSON([]byte(text)); err != nil {
			t.Fatal(err)
		}
		want = append(want, u)
	}
	for name, text := range savedForms() {
		if got, err := loadText(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestScalarsMeanWhatTheyMeanToKubectl(t *testing.T) {
	for scalar := range strings.FieldsSeq(`yes No on OFF y 'yes' true True ~ null 0644 0o17 0x1F 089 1_000 1e3 1.0 1.5 -0 +1 .5 1.2.3 1:30 100m
		2024-01-02 2024-01-02T03:04:05Z 9007199254740993 18446744073709551615 "a\tb" <<`) {
		text := header + "value: " + scalar + "\n"
		want := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), want); err != nil {
			t.Fatal(err)
		}
		if got, err := loadText(text); err != nil || !reflect.DeepEqual(got[0], want) {
			t.Errorf("%s: got %v, %v; want %v", scalar, got, err, want)
		}
	}
}

func TestAKindThatEndsInListIsAnObject(t *testing.T) {
	got, err := loadText("apiVersion: example.com/v1\nkind: AllowList\nmetadata: {name: a}\nitems: [x]\n")
	if err != nil || len(got) != 1 || got[0].GetName() != "a" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestABlockAtTheEndOfAFileGetsTheNewlineThatKubectlGivesIt(t *testing.T) {
	got, err := loadText(header + "data:\n  a: |\n    last line")
	if err != nil || fmt.Sprint(got[0].(*unstructured.Unstructured).Object["data"]) != "map[a:last line\n]" {
		t.Errorf("got %v, %v", got, err)
	}
}

type brokenForm struct {
	text        string
	place, want string
}

func brokenForms() map[string]brokenForm {
	bomb := header + "a0: &a0 [x,x,x,x,x,x,x,x,x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	lead := "---\n" + strings.Replace(header, ": a", ": z", 1) + "---\n" // six lines
	const first, second, encoding = "document 1, from line 1: ", "document 2, from line 7: ", "save the file as UTF-8"
	return map[string]brokenForm{
		"indentation":         {lead + header + "data:\n  a: b\n  c: d\n e: hunter2\n  f: g\n", second, "did not find expected key"},
		"first line":          {lead + "@hunter2\n", second, "cannot start any token"},
		"less indented":       {"  apiVersion: v1\n  kind: A\n  metadata: {name: a}\ndata: {}\n", first, "more follows"},
		"after an end":        {header + "...\n" + header, first, "more follows"},
		"after a marker":      {header + "--- hunter2\n", first, "separator"},
		"tab":                 {header + "data:\n\ta: hunter2\n", first, "line 6"},
		"open quote":          {header + "a: \"hunter2\nb: c\n---\n" + header, first, "end of stream"},
		"unknown alias":       {header + "a: *hunter2\nb: c\n", first, "unknown anchor"},
		"unknown tag":         {header + "a: !hunter2\n", first, "line 5: text starts with !"},
		"wrong tag":           {header + "a: !!int hunter2\n", first, "cannot decode"},
		"infinity":            {header + "a: .inf\n", first, "unsupported value"},
		"template":            {header + "a: {{ .Values.hunter2 }}\n", first, "map key"},
		"missing marker":      {header + strings.Replace(header, ": a", ": b", 1), first, `line 7: the key "metadata" appears twice`},
		"prose":               {lead + "hunter2\n", second, "not a Kubernetes object"},
		"no kind":             {lead + "apiVersion: v1\nmetadata: {name: a}\n", second, "no kind"},
		"no apiVersion":       {"kind: A\nmetadata: {name: a}\n", first, "no apiVersion"},
		"bad apiVersion":      {"kind: A\napiVersion: a/b/c\nmetadata: {name: a}\n", first, "group/version"},
		"no name in an item":  {"kind: List\nitems:\n- " + serviceJSON + "\n- {apiVersion: v1, kind: A}\n", first, "no metadata.name"},
		"number as a name":    {strings.Replace(header, ": a", ": 12", 1), first, "put it in quotes"},
		"boolean as a label":  {header + "  labels:\n    a: b\n    c: true\n", first, "metadata.labels of a"},
		"listed twice":        {header + "---\n" + strings.Replace(header, "v1", "v2", 1), "document 2, from line 6: ", "ConfigMap a is listed twice with different contents, first at m.yaml: document 1"},
		"JSON":                {serviceJSON + "\n{\n\"a\": 1\n\"b\": 2}", first, "invalid JSON"},
		"JSON cut short":      {"{\n\"kind\": \"A\",\n", first, "did not find expected"},
		"JSON key twice":      {"{\"a\": \"\\ud83d\\ude42\",\n\"a\": 2}", first, `"a" appears twice`},
		"Latin-1":             {lead + header + "a: Gr\xfc\xdfe\n", "", encoding},
		"Latin-1 after mark":  {"\ufeff" + header + "a: Gr\xfc\xdfe\n", "", encoding},
		"no-break space":      {header + "\u00a0\u00a0namespace: b\n", first, "no-break space"},
		"after a colon":       {strings.Replace(header, " v1", "\u00a0v1", 1), first, "line 2"},
		"Markdown":            {"```yaml\n" + header + "```\n", first, "cannot start any token"},
		"JSON comma":          {serviceJSON + "\n{\"a\": 1,\n}", first, "invalid JSON"},
		"binary":              {"\x1f\x8b\x08", "", encoding},
		"UTF-16 with no mark": {inUTF16(header, binary.LittleEndian), "", encoding},
		"big-endian, no mark": {inUTF16(header, binary.BigEndian), "", encoding},
		"UTF-16 cut short":    {inUTF16("\ufeff"+header, binary.LittleEndian) + "a", "", encoding},
		"alias bomb":          {bomb, first, "aliases expand"},
		"long string bomb":    {header + "a: &a " + strings.Repeat("x", 1<<15) + "\nb: [" + strings.Repeat("*a,", 1<<11) + "]\n", first, "aliases expand"},
		"alias loop":          {header + "a: &a [*a]\n", first, "aliases expand"},
		"deep":                {header + "a: " + strings.Repeat("[", 10001) + strings.Repeat("]", 10001), first, "max depth"},
	}
}

func TestABrokenDocumentIsNamedAndNothingIsReturned(t *testing.T) {
	for name, form := range brokenForms() {
		t.Run(name, func(t *testing.T) {
			got, err := ensure.Load(fstest.MapFS{"a.yaml": {Data: []byte(clean)}, "m.yaml": {Data: []byte(form.text)}}, "*")
			expect.Error(t, err, "m.yaml: "+form.place, form.want)
			if got != nil || strings.Contains(fmt.Sprint(err), "hunter2") {
				t.Errorf("got %v, %v; want no objects, and no value in the error", got, err)
			}
		})
	}
}

func TestAJSONFileIsNeverReadAsYAML(t *testing.T) {
	text := strings.Replace(serviceJSON, "80", "80 // http\n", 1)
	_, err := ensure.Load(fstest.MapFS{"m.json": {Data: []byte(text)}}, "*")
	expect.Error(t, err, "m.json: document 1, from line 1: invalid JSON")
}

func TestAPatternThatYieldsNothingIsAnError(t *testing.T) {
	files := fstest.MapFS{"dir/a.yaml": {Data: []byte(clean)}, "dir/sub/b.yaml": {}, "dir/empty.yml": {Data: []byte("# none\n---\n")}}
	for pattern, want := range map[string]string{"*.yaml": "matches no file", "dir": "matches no file", "": "matches no file", "[": "syntax error", "dir/*.yml": "no object"} {
		_, err := ensure.Load(files, pattern)
		expect.Error(t, err, want)
	}
	if got, err := ensure.Load(files, "dir/*"); err != nil || len(got) != 2 {
		t.Errorf("beside a folder and an empty file: %v, %v", got, err)
	}
}

// locked refuses to open one folder.
type locked struct {
	files  fs.FS
	folder string
}

func (l locked) Open(name string) (fs.File, error) {
	if name == l.folder {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
	}
	return l.files.Open(name)
}

func TestAFolderThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	files := fstest.MapFS{"README": {}, "a/m.yaml": {Data: []byte(clean)}, "b/m.yaml": {Data: []byte(header)}}
	if got, err := ensure.Load(files, "*/*.yaml"); err != nil || len(got) != 3 {
		t.Errorf("beside a file: %v, %v", got, err)
	}
	_, err := ensure.Load(locked{files, "b"}, "*/*.yaml")
	expect.Error(t, err, "open b: permission denied")
}

func TestADoubleStarIsRefusedSinceItWouldMissFiles(t *testing.T) {
	files := fstest.MapFS{"d/top.yaml": {Data: []byte(clean)}, "d/sub/m.yaml": {Data: []byte(header)}}
	_, err := ensure.Load(files, "d/**/*.yaml")
	expect.Error(t, err, "each level")
}

// endless serves files that never end, whatever size they report.
type endless struct {
	fstest.MapFS
	read *int
}

type endlessFile struct {
	fs.File
	read *int
}

func (e endless) Open(name string) (fs.File, error) {
	file, err := e.MapFS.Open(name)
	return endlessFile{file, e.read}, err
}

func (f endlessFile) Read(p []byte) (int, error) {
	*f.read += len(p)
	return len(p), nil
}

func TestInputPastTheLimitIsRefused(t *testing.T) {
	half := &fstest.MapFile{Data: make([]byte, 65<<20)}
	var read int
	_, err := ensure.Load(endless{fstest.MapFS{"a": half, "b": half}, &read}, "*")
	if expect.Error(t, err, "b: ", "128 MiB"); read > 0 {
		t.Errorf("read %d bytes of files that report too large a size", read)
	}
	_, err = ensure.Load(endless{fstest.MapFS{"a": {}}, &read}, "*")
	expect.Error(t, err, "a: ", "128 MiB")
}

var placed = regexp.MustCompile(`^m\.yaml: (document [1-9]\d*, from line [1-9]\d*: |the text is)|hold no object`)

func FuzzLoad(f *testing.F) {
	for _, text := range savedForms() {
		f.Add(text)
	}
	for name, form := range brokenForms() {
		if !strings.HasSuffix(name, "bomb") { // their mutants would take all the time
			f.Add(form.text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := loadText(text)
		if err != nil {
			if objects != nil || !placed.MatchString(err.Error()) {
				t.Fatalf("got %v, %v; want no objects and a place", objects, err)
			}
			return
		}
		saved, err := json.Marshal(objects)
		if err != nil {
			t.Fatal(err)
		}
		for _, obj := range objects {
			if obj.GetName() == "" || obj.DeepCopyObject().GetObjectKind().GroupVersionKind().Kind == "" {
				t.Fatalf("no name or kind: %v", obj)
			}
		}
		if again, err := loadText(string(saved)); err != nil || !reflect.DeepEqual(again, objects) {
			t.Fatalf("%s loads as %v, %v", saved, again, err)
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	var bundle strings.Builder
	for i := 0; bundle.Len() < 40<<20; i++ {
		fmt.Fprintf(&bundle, "---\n%s%d\ndata:\n", strings.TrimSpace(header), i)
		for key := range 200 {
			fmt.Fprintf(&bundle, "  key%d: a line about as long as one of a schema\n", key)
		}
	}
	b.SetBytes(int64(bundle.Len()))
	for b.Loop() {
		if _, err := loadText(bundle.String()); err != nil {
			b.Fatal(err)
		}
	}
}

func TestALastLineOfAnyLengthIsRead(t *testing.T) {
	const start, end = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"`, `"}}`
	for _, length := range []int{4095, 4096, 8192} {
		objects, err := loadText(start + strings.Repeat("x", length-len(start+end)) + end)
		if err != nil || len(objects) != 1 {
			t.Errorf("a line of %d bytes gives %d objects and %v", length, len(objects), err)
		}
	}
}

func TestJSONMayHaveWhatYAMLRefuses(t *testing.T) {
	objects, err := loadText(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a","annotations":{"k":"http:\/\/a` + "\x7f\u0092" + `"}}}`)
	if expect.NoError(t, err); objects[0].GetAnnotations()["k"] != "http://a\x7f\u0092" {
		t.Errorf("got %q", objects[0].GetAnnotations())
	}
}

func TestAnExportedObjectRefersToOthersByName(t *testing.T) {
	loaded, err := ensure.Load(fstest.MapFS{"a.yaml": {Data: []byte(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: a, uid: "1"},
  spec: {claimRef: {kind: PersistentVolumeClaim, namespace: shop, name: data, uid: "2", resourceVersion: "3"}}}`)}}, "*")
	expect.NoError(t, err)
	if got := fmt.Sprint(loaded[0].(*unstructured.Unstructured).Object["spec"]); got != "map[claimRef:map[kind:PersistentVolumeClaim name:data namespace:shop]]" {
		t.Errorf("got %s", got)
	}
}
