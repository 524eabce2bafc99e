#!/bin/sh
# An agent with 2,500.00 USD pays 800.00, and the provider's reply is lost.
# Run: export $(onceward token buyer.json); sh lost-reply.sh
set -eu

call() {
    path=$1
    shift
    # By standard input, since other users can read a command's arguments.
    echo "Authorization: Bearer $ONCEWARD_TOKEN" |
        curl --silent --show-error --write-out 'HTTP %{http_code}\n' \
            --header @- "$@" "$ONCEWARD_URL$path"
}

pay() {  # operation id, invoice, amount
    call "/v1/operations/$1?wait=60" --request PUT --header "Content-Type: application/json" --data '{
        "action_type": "payment.release.1",
        "payment_instruction_id": "'"$2"'",
        "amount": "'"$3"'",
        "currency": "USD",
        "beneficiary_account": "sha256:5f6c3a1d0b9e48277a41c2d3e4f5061728394a5b6c7d8e9f0a1b2c3d4e5f6071"
    }'
}

echo "# The provider takes the payment and never answers. 202: the effect is unknown."
pay first-try INV-1042 800.00

echo "# The same request again gets the same answer, and the provider hears nothing."
pay first-try INV-1042 800.00

echo "# A new id doesn't pay the invoice twice either. 422: this second operation is ruled out."
pay second-try INV-1042 800.00

echo "# The 800.00 stays charged, so 1,800.00 no longer fits."
pay other-invoice INV-1043 1800.00

echo "# 1,700.00 remains."
call /v1/balance
