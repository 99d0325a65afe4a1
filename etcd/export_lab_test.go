//go:build lab

package etcd

// TranslateSettings lets the lab try the translation on real programs.
var TranslateSettings = translateSettings
