"""A LangGraph agent whose tool node is run again on resume, and which still orders once.

LangGraph resumes a node from its first line. Here the tool orders, then stops to ask a person
where to deliver, so `spend` is called twice. The second call gets the first one's answer.

Run: ONCEWARD_CAPABILITY=buyer.json python langgraph_agent.py
"""

import hashlib

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from onceward import Budget


def ref(text):
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def build_agent(model, budget):
    @tool
    def place_order(order_id: str, total: str) -> str:
        """Order the supplies on a requisition. `total` is in US dollars, such as "800.00"."""
        order = {
            "merchant_ref": ref("Acme Supplies"),
            "order_id": order_id,
            "total_amount": total,
            "currency": "USD",
            "items_digest": ref(f"the items on {order_id}"),
            "customer_ref": ref("our account at Acme"),
            "fulfillment_ref": ref("the main warehouse"),
        }
        # No id is given, so it follows from the merchant and the order, not from the tool call.
        op = budget.spend("order.place.1", order)
        print(f"{op.operation_id}: {op.message}")
        if op.effect != "confirmed":
            return op.message
        return f"{op.message} Deliver to {interrupt('Which dock should take the delivery?')}."

    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([place_order]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer=InMemorySaver())


def scripted_model():
    """Stands in for a chat model that has the tool bound."""
    call = {"id": "1", "name": "place_order", "args": {"order_id": "REQ-1042", "total": "800.00"}}
    return GenericFakeChatModel(
        messages=iter([AIMessage("", tool_calls=[call]), AIMessage("The supplies are ordered.")])
    )


if __name__ == "__main__":
    with Budget.from_env() as budget:
        agent = build_agent(scripted_model(), budget)
        thread = {"configurable": {"thread_id": "restock"}}
        paused = agent.invoke({"messages": [("user", "Order requisition REQ-1042.")]}, thread)
        print(paused["__interrupt__"][0].value)
        print(agent.invoke(Command(resume="dock 4"), thread)["messages"][-1].content)
