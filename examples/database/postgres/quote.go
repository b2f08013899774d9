package postgres

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

const maxNameBytes = 63

// checkName refuses what would become another name on the way: the server cuts a
// long one short, and quoting drops a NUL.
func checkName(name string) error {
	if name == "" || len(name) > maxNameBytes || strings.ContainsRune(name, 0) || !utf8.ValidString(name) {
		return fmt.Errorf("%q cannot name a database: use 1 to %d bytes of UTF-8 without NUL", name, maxNameBytes)
	}
	return nil
}

func quoteName(name string) string { return pgx.Identifier{name}.Sanitize() }

var textEscapes = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// quoteText uses the form that means the same under every server setting.
func quoteText(text string) string { return "E'" + textEscapes.Replace(text) + "'" }

// hashPassword returns the SCRAM-SHA-256 verifier that the server would store, so
// that the password is in no statement, and so in no log or error. The salt
// follows from the mark: setting the same password again changes nothing.
func hashPassword(password, mark string) (string, error) {
	// Clients normalize other characters before they hash them, and not all alike.
	if password == "" || strings.ContainsFunc(password, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("the password must be printable ASCII, with no newline at its end")
	}
	const iterations = 4096
	salt := sha256.Sum256([]byte(mark))
	salted, err := pbkdf2.Key(sha256.New, password, salt[:], iterations, sha256.Size)
	if err != nil {
		return "", err
	}
	sign := func(text string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	storedKey, encode := sha256.Sum256(sign("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", iterations, encode(salt[:]), encode(storedKey[:]), encode(sign("Server Key"))), nil
}
