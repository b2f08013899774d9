package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A serverFlag is one flag of a program that memcluster poses as.
type serverFlag struct {
	set     func(value string) error // nil if the flag changes nothing that a client can see
	boolean bool                     // it needs no value
}

// serverFlags holds all the flags that are accepted, by name. Any other might change behaviour, so it is refused.
type serverFlags map[string]serverFlag

func text(into *string) serverFlag {
	return serverFlag{set: func(value string) error {
		*into = value
		return nil
	}}
}

func boolean(set func(bool) error) serverFlag {
	return serverFlag{boolean: true, set: func(value string) error {
		on, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New("give true or false")
		}
		return set(on)
	}}
}

func toggle(into *bool) serverFlag {
	return boolean(func(on bool) error {
		*into = on
		return nil
	})
}

// each is for a list with commas, which may be given more than once.
func each(add func(item string) error) serverFlag {
	return serverFlag{set: func(value string) error {
		for item := range strings.SplitSeq(value, ",") {
			if item = strings.TrimSpace(item); item == "" {
				continue
			}
			if err := add(item); err != nil {
				return err
			}
		}
		return nil
	}}
}

// ignore accepts flags with a value, and then boolean ones, each in a list with spaces.
func (f serverFlags) ignore(valued, booleans string) serverFlags {
	for name := range strings.FieldsSeq(valued) {
		f[name] = serverFlag{}
	}
	for name := range strings.FieldsSeq(booleans) {
		f[name] = serverFlag{boolean: true}
	}
	return f
}

// parse reports every flag that is wrong, so that one run is enough to learn them all.
func (f serverFlags) parse(program string, args []string) error {
	var errs []error
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		known, accepted := f[strings.ReplaceAll(name, "_", "-")]
		followed := !joined && !known.boolean && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-")
		switch {
		case arg == "": // what a template of envtest leaves of a flag that it omits
			continue
		case !strings.HasPrefix(arg, "-"):
			errs = append(errs, fmt.Errorf("%q is no flag", arg))
			continue
		case name == "help" || name == "h":
			// envtest looks in this text for lines that start with a flag, and passes more if it finds them.
			fmt.Printf("This is memcluster, in place of %s. It accepts these flags: %s.\n", program, strings.Join(slices.Sorted(maps.Keys(f)), ", "))
			return flag.ErrHelp
		case followed:
			i++
			value = args[i]
		case !joined && known.boolean:
			value = "true"
		}
		switch {
		case !accepted:
			errs = append(errs, fmt.Errorf("--%s: memcluster does not have this flag", name))
		case !joined && !followed && !known.boolean:
			errs = append(errs, fmt.Errorf("--%s needs a value", name))
		case known.set != nil:
			if err := known.set(value); errors.Is(err, flag.ErrHelp) {
				return err
			} else if err != nil {
				errs = append(errs, fmt.Errorf("--%s=%q: %w", name, value, err))
			}
		}
	}
	if len(errs) > 0 {
		return fmt.Errorf("in place of %s, it cannot honour these flags; drop them, or run this suite on the real programs:\n%w", program, errors.Join(errs...))
	}
	return nil
}
