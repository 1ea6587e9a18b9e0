defmodule AnswersTest do
  use SidecarCase, async: true

  setup_all do: %{daemon: daemon()}
  setup %{daemon: daemon}, do: %{client: client(daemon, tools: [instant_pay()])}

  @careful [tools: ["pay"], require_approval: ["pay"]]

  test "an edit is what runs, and the record has who made it", %{client: client} do
    cents = 9_007_199_254_740_993
    edit = &approve(&1, args: %{cents: cents}, message: "add the fee", actor: "ada")

    assert {:ok, %{tool_calls: [record]} = result} =
             run(client, "pay", agent: @careful, wait_for: edit)

    assert_received {:paid, ^cents}
    refute_received {:paid, _}
    assert result.text =~ "add the fee"
    assert [%V1.Answer{ok: true, actor: "ada", message: "add the fee"} = answer] = record.answers
    assert Jason.decode!(answer.arguments_json) == %{"cents" => cents}
    assert Jason.decode!(record.call.arguments_json) == %{"cents" => cents}

    handle = {result.session_id, result.handle_id}
    assert [asked] = transcript(client, handle)[:reply].tool_calls
    assert Jason.decode!(asked.arguments_json) == %{"cents" => 5}
    assert {:ok, %{tool_calls: [%{answers: [^answer]}]}} = Runtime.wait(client, handle)
  end

  test "a decline tells the model why", %{client: client} do
    refuse = &decline(&1, message: "offer a voucher")

    assert {:ok, %{text: text, tool_calls: [record]}} =
             run(client, "pay", agent: @careful, wait_for: refuse)

    assert text =~ "offer a voucher"
    assert %{error_code: :ERROR_CODE_TOOL_DENIED, answers: [%{ok: false}]} = record
    refute_received {:paid, _}
  end

  test "an edit that does not fit is refused, and the Request stays open", %{client: client} do
    misfit = fn request ->
      send(self(), {:request, request})
      approve(request, args: %{cents: "some"})
    end

    assert {:error, %Error{code: :invalid_request, field: "answer.arguments_json"} = error} =
             run(client, "pay", agent: @careful, wait_for: misfit)

    refute_received {:paid, _}
    assert_received {:request, request}

    assert {:ok, %{status: "done"}} =
             run(client, approve(request, args: %{cents: 3}), session_id: error.session_id)

    assert_received {:paid, 3}
  end

  test "a decline cannot edit" do
    assert_raise ArgumentError, ~r/:args/, fn -> decline("r1", args: %{cents: 1}) end
  end
end
