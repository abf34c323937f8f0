module github.com/wharf/wharf/interop

go 1.26

require github.com/wharf/wharf v0.0.0

replace github.com/wharf/wharf => ../
