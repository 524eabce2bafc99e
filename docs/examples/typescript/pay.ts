// Run: export $(onceward token buyer.json); npm ci; npm start
import { spend } from "./onceward.js";

const invoice = "INV-2207";
const operation = await spend(`pay/${invoice}`, {
  action_type: "payment.release.1",
  payment_instruction_id: invoice,
  amount: "120.50", // a string: money is never a float
  currency: "USD",
  beneficiary_account: "sha256:5f6c3a1d0b9e48277a41c2d3e4f5061728394a5b6c7d8e9f0a1b2c3d4e5f6071",
});
console.log(`${operation.effect}: ${operation.message}`);
