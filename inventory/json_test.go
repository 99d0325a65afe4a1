package inventory_test

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/keelson/keelson/inventory"
)

func TestSecretsAreMasked(t *testing.T) {
	for _, c := range []struct{ text, kept string }{
		{`etcd:
  hosts:
    h:
      ansible_password: hunter2
      ansible_ssh_pass: hunter2
      ansible_become: true
      ansible_become_pass: hunter2
      ansible_ssh_private_key: hunter2
      ansible_ssh_private_key_file: /keys/id
      vault_root_pw: hunter2
      kube_token: hunter2
      registries: [{name: r, auth: {Password: hunter2}}]
      htpasswd_users: {admin: hunter2}
      http_proxy: http://me:hunter2@proxy:3128
      provider: "[{'bindPassword': 'hunter2', 'login': true}]"
      pem: "-----BEGIN EC PRIVATE KEY-----\nhunter2"
`, "/keys/id"},
		{strings.NewReplacer("a{{b", "hunter2", "timeout: 5", "privateKey: hunter2").Replace(kubeKeyCluster), "~/key"},
		{strings.Replace(kubeKeyInventory, "password: 007", "password: hunter2, private_key_content: hunter2", 1), `"/key"`},
	} {
		inv := load(t, c.text)
		hosts, err := json.Marshal(inv)
		if err != nil {
			t.Fatal(err)
		}
		masked := listing(t, inv, false)
		if all := masked + string(hosts) + fmt.Sprintf("%v %+v %#v", inv, *inv, *inv); strings.Contains(all, "hunter2") {
			t.Errorf("a secret is shown:\n%s", all)
		}
		if !strings.Contains(masked, c.kept) {
			t.Errorf("%s is masked:\n%s", c.kept, masked)
		}
		equal(t, "secrets shown on request", strings.Count(listing(t, inv, true), "hunter2"), strings.Count(c.text, "hunter2"))
	}
}

func TestWriteJSONErrors(t *testing.T) {
	wantError(t, new(inventory.Inventory).WriteJSON(io.Discard, inventory.JSONOptions{}), "not read from a file")
	r, w := io.Pipe()
	_ = r.Close()
	wantError(t, load(t, "h").WriteJSON(w, inventory.JSONOptions{}), "closed pipe")
}
