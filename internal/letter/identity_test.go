package letter

import "testing"

func TestAStatusCodeMakesAGroupAndOtherNumbersDoNot(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"bank answered 503", "bank answered 401"}: false, {"HTTP/1.1 500", "HTTP/1.1 502"}: false, {"StatusCode: 400, try later", "StatusCode: 429, try later"}: false,
		{"failed (SQLSTATE 23505)", "failed (SQLSTATE 40P01)"}: false, {"exit status 1", "exit status 2"}: false, {`body {"status":402}`, `body {"status":403}`}: false,
		{"it responded with 404.", "it responded with 410."}: false, {"the API returned 500: x", "the API returned 501: x"}: false,
		{"order 404 is unknown", "order 503 is unknown"}: true, {"postal code 10115", "postal code 20095"}: true, {"got 120.50", "got 330.10"}: true,
		{"order 1: status 503", "order 2: status 503"}: true, {"bank answered 503", "bank answered 503"}: true,
		{`not declared at "/": 'a@example.com'`, `not declared at "/": 'b@example.com'`}: true, {`not declared at "/": 'row1'`, `not declared at "/": 'row2'`}: true,
	} {
		if got := groupOf(Head{}, pair[0]) == groupOf(Head{}, pair[1]); got != same {
			t.Errorf("%q: one group is %t", pair, got)
		}
	}
}
